from kernelmesh_node.main import main

main()
