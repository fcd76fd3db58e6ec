"""The measurements of `anomexpert speed`. Each takes a `Bench`, and returns rows of the table."""
