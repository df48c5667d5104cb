from kernelmesh_fusion.main import main

main()
