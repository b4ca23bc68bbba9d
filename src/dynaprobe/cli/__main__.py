from dynaprobe.cli import main

main()
