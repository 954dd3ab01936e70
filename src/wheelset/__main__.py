from wheelset.cli.main import main

raise SystemExit(main())
