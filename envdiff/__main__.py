from envdiff.cli import main

raise SystemExit(main())
