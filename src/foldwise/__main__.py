from foldwise.cli.main import main

main()
