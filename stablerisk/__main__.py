from stablerisk.cli import main

main()
