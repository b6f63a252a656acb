from aigibench.cli import main

main()
