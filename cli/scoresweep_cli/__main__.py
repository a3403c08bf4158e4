from scoresweep_cli.main import main

main()
