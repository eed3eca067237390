from evocell.cli.main import main

main()
