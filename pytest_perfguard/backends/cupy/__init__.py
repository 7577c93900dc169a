"""CuPy: its arrays and device."""
