from fleetsearch.cli.app import main

main()
