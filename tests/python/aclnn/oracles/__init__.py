"""What each API should give, a file for each family, written apart from the table."""
