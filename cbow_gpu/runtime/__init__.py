"""The execution environment: backends, the JIT and its cache, threads, resource limits and the terminal."""
