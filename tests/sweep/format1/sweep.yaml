# A run's key depends on its folder, so the folder is one that every machine has.
folder: /
kernel_timeout: 1h
models:
  - name: done
    command: model done {batch}
    matrix: {batch: [4]}
    samples: "{batch}"
    env: {MODE: plain}
  - name: absent
    command: no-such-program
  - name: stopped
    command: model stopped
    repeats: 2
