"""Independent implementations in plain NumPy and SciPy, which the tests compare against."""
