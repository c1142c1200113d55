"""What Spark's tasks do to whole blocks of rows, in Arrow and NumPy.

Spark handles one row at a time, which is too slow for the steps that touch every event.
"""
