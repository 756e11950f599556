from sentbank.cli import main

main()
