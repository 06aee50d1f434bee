from bt_jax.cli import main

main("convert_weights")
