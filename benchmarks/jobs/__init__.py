"""Users' scripts, which the benchmark runs in processes of their own."""
