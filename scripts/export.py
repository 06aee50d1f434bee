from bt_jax.cli import main

main("export")
