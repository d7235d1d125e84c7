"""Cases of further spellings of calls that other cases try in depth. `cases` explains the names."""

CASES = [
    "np.asanyarray(x), np.ravel(x), x.swapaxes(axis, 0), k.choose([x, y, z, x])",
    "u[u.argpartition(1)[1]]  # long",
    "np.fft.ifft2(np.fft.fftn(t)).real, np.fft.irfftn(np.fft.rfftn(t))  # long finite wide",
]
