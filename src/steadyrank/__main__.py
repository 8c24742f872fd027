"""`python -m steadyrank`."""

from steadyrank.cli import main

if __name__ == "__main__":
    main()
