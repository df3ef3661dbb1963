from cbow_gpu.cli.app import main

main()
