"""`train` and `evolve`: flows and labels to a judged model."""
