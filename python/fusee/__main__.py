import sys

from fusee._cli import main

sys.exit(main())
