"""Run a side: its inputs, its batches, its output, its time and its memory."""
