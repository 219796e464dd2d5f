"""Times Fusee beside other runtimes. Run `python -m bench --help`; docs/performance.md has more."""
