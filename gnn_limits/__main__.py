import sys

from gnn_limits.cli.main import main

sys.exit(main())
