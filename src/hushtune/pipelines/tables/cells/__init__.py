"""Reading a table: from files to rows of text, and from a cell's text to its value and its bin.

What a cell becomes depends on its own row and the public schema alone. The sensitivities of both recipes
rest on that. The one exception is the search for a row of totals, which only an operator's command runs.
"""
