from stablerisk.cli.commands import main

main()
