from msd.cli import main

main()
