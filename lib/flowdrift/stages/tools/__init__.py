"""Commands that change no warehouse of the user's."""
