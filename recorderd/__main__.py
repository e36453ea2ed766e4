from recorderd.cli.main import main

main()
