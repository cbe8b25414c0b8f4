"""Numbers and tables as text, safe in a terminal, a page or a spreadsheet."""
