from wheelset.cli import main

raise SystemExit(main())
