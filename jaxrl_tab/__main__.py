"""`python -m jaxrl_tab` is the command line."""

from jaxrl_tab.cli import main

main()
