from nncli.cli.main import main

main()
