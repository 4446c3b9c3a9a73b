"""The compiled inner loops. Callers allocate all memory, and every index is bounds-checked."""
