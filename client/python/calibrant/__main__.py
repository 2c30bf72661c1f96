"""python -m calibrant"""

import sys

from calibrant._command import main

if __name__ == "__main__":
    sys.exit(main())
