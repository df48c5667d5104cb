from kernelmesh.cli.main import main

main()
