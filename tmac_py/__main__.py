from tmac_py.cli import main

main()
