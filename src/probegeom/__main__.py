from probegeom.cli import main

main()
