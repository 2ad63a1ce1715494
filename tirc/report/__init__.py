"""Rendering with rich: diagnostics, diffs and tables. Import it only when there is something to show.

Each renderer gives a `rich.text.Text` that says everything without its styles. Users' text is never
read as markup, and its control characters are spelled out.
"""
