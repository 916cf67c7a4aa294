"""The kinds of data that networks are searched for."""
