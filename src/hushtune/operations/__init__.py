"""The work behind the commands that run no pipeline: `init`, `upgrade`, `serve`, `check` and the vault's."""
