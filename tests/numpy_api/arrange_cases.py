"""Calls that make, arrange, sort and multiply tensors. `cases` says what their names stand for."""

_MAKERS = """
np.zeros(x.shape, x.dtype), np.ones((len(u), 2)), np.full((i, len(u)), s), np.empty(len(u)).shape
np.zeros_like(x), np.ones_like(x, bool), np.full_like(x, 2.5), np.full_like(a, s, shape=(2, i))
np.full(a.shape, u), np.empty_like(x).size, np.asanyarray(x), np.ravel(x), t.swapaxes(0, 1)
np.array(x, ndmin=2), np.asarray(x, np.float64), np.ascontiguousarray(x), x.copy(), np.copy(x)
np.array([[s, s], [s, s]]), np.array([u, v]), np.array([s, 0.1], np.float64), np.astype(k, "f4")
np.arange(len(u)), np.arange(i, 9, 2), np.arange(5, i, -1, np.float32), np.arange(0, i, 0.25)
np.linspace(0, 1, len(u)), np.linspace(9, -1, i, endpoint=False, dtype=int)
np.linspace(u, v, 4, axis=-1), np.linspace(s, 2, i + 2, retstep=True)  # floats wide finite
np.logspace(0, 2, len(u))
np.meshgrid(u, j), np.meshgrid(u, a, j, indexing="ij"), np.meshgrid(j, u, v, sparse=True)
np.indices(a.shape), np.indices((i, 2), sparse=True)
np.eye(len(u)), np.eye(len(a), len(u), i - 2, a.dtype), np.identity(i), np.tri(len(a), i, -1)
np.tril(t), np.triu(a, i - 1), np.tril(u, -1)
np.triu_indices(len(u), 1), np.tril_indices(len(a), m=i), np.diag_indices(len(u))
np.triu_indices_from(a, 1), np.tril_indices_from(a), np.diag_indices_from(q)
np.hanning(len(u)), np.hamming(i), np.blackman(i), np.bartlett(i + 2)
np.diag(u), np.diag(u, i - 1), np.diag(a), np.diag(a, -1), np.diagflat(a, 2)
np.diagonal(t, i - 2, 2, 0), a.diagonal(1), np.linalg.diagonal(t)
np.trace(a), t.trace(1, -1, 1), np.linalg.trace(t, offset=-1)
"""
_SHAPES = """
np.shape(x), np.ndim(x), np.size(x), np.size(t, -2)
x.reshape(-1), x.reshape(1, *x.shape), np.reshape(t, (len(t) * len(a), len(u))), x.ravel()
t.reshape(len(t), -1), t.reshape(-1, len(u)), a.reshape(a.shape[::-1]), x.flatten()
np.expand_dims(x, (0, -1)), a[:, None].squeeze(1), np.expand_dims(x, axis)
np.squeeze(x)  # fixed
np.transpose(x), t.transpose(2, 0, -2), t.transpose((1, 0, 2)), x.transpose(), t.mT
np.swapaxes(x, axis, 0), np.moveaxis(x, axis, -1), np.moveaxis(t, (0, 1), (-1, 0))
np.matrix_transpose(t), np.linalg.matrix_transpose(a), np.permute_dims(a, (1, 0))
np.broadcast_to(u, t.shape), np.broadcast_to(s, i), np.broadcast_arrays(a[:, None], a, s, j)
np.broadcast_shapes(t.shape, (len(a), 1))
np.atleast_1d(x), np.atleast_2d(x, u), np.atleast_3d(x)
np.flip(x, axes), np.flipud(a), np.fliplr(t)
np.rot90(a), np.rot90(t, 2), np.rot90(t, -1, (2, 0)), np.rot90(a, 4)
np.roll(x, 2), np.roll(t, (1, -7), (0, 2)), np.roll(a, i - 1, -1), np.roll(a, -1, (0, 1))
np.tile(x, 2), np.tile(u, (len(a), i)), np.resize(a, (i, 3))
np.repeat(x, 2), x.repeat(i, axis), np.repeat(a, j, 1), np.repeat(a[:, None], 3, 1)
np.lib.stride_tricks.sliding_window_view(t, (2, 1), (0, -1))  # long
np.lib.stride_tricks.sliding_window_view(a, (2, 2))  # long
"""
_JOINS = """
np.concatenate([x, w, y], axis), np.concatenate((a, t), None), np.concat([u, j], dtype="f8")
np.concatenate(t, 1), np.stack(t, -1), np.vstack(t), np.hstack(a), np.dstack(a)  # filled
np.stack([x, w], axis), np.stack((x, y), -1)
np.vstack([x, y]), np.hstack([x, y]), np.dstack([x, y]), np.column_stack([x, y])
np.block([[a, b], [u, v]]), np.block([s, u]), np.block([[[u]], [[v]]])
np.r_[0, j, i], np.r_[a, b], np.c_[u, v, a.T]
np.append(x, w), np.append(a, b, 0)
np.insert(u, i, s), np.insert(a, -1, u, 0), np.insert(a, [0], b, 1)
np.insert(u, [1, -1, 0, 1], [1, 2, 3, 4]), np.insert(a, [0, 2], s, 1)  # long
np.delete(x, -1, axis), np.delete(a, [0, -1]), np.delete(t, slice(None, None, 2), 1)  # filled
np.delete(u, i), np.delete(u, j), np.delete(u, j > 1)
np.split(np.tile(a, 2), 2, -1), np.split(a, [1, 3]), np.split(u, [i, -1])
np.array_split(x, 3, axis)
np.hsplit(t, [1]), np.vsplit(a, 1), np.dsplit(t, [2, 1])
np.unstack(x, axis=axis), x  # fixed
np.pad(x, 1), np.pad(a, ((0, i), (2, 1)), constant_values=s), np.pad(u, (1, 0), constant_values=2.5)
np.pad(a, (1, 2), constant_values=((1, 2), (3, 4)))
np.pad(a, (2, 1), "edge"), np.pad(a, 1, "reflect"), np.pad(u, (7, i), "reflect")  # filled
np.pad(a, (1, 6), "symmetric"), np.pad(a, (7, 2), "wrap")  # filled
np.pad(a, 1, "maximum"), np.pad(u, 2, "minimum")  # filled
np.pad(u, 1, "mean"), np.pad(u, 1, "median")  # filled wide
"""
_ORDER = """
np.sort(x, axis), np.sort(x, None), np.argsort(x, axis, kind="stable"), a.argsort(stable=True)
np.partition(u, 1)[1], u[np.argpartition(u, 1)[1]], np.lexsort((u, j))  # long
u[u.argpartition(0)[0]], u  # filled
np.median(x, axes, keepdims=keepdims), np.nanmedian(t, 1)  # filled
np.quantile(x, 0.3, axes, keepdims=keepdims)  # filled floats finite
np.percentile(t, [0, 45, 100], -1)  # filled floats finite
np.quantile(a, [[0.2, 0.5]], 0, method="nearest"), np.quantile(u, 0.4, method="lower")  # filled
np.percentile(u, 40, method="higher"), np.quantile(j, 0.4, method="midpoint")  # filled
np.nanquantile(np.where(a > 1, np.nan, a), 0.3, 1), np.nanpercentile(u, 70)  # filled floats finite
np.searchsorted(np.sort(u), x), np.sort(np.tile(u, 12)).searchsorted(x, "right")
u.searchsorted(s, sorter=np.argsort(u))
np.digitize(x, [0, 1, 3]), np.digitize(x, np.sort(u)[::-1], True), np.digitize(x, [2, 1])  # finite
np.nonzero(t), u.nonzero(), np.flatnonzero(x), np.argwhere(x)
np.unique(x), np.unique(x, True, True, True), np.unique(x, equal_nan=False)
np.unique(a, True, True, True, axis=0), np.unique(t, axis=-1)  # finite filled
np.unique_all(x), np.unique_counts(x), np.unique_inverse(x), np.sort(np.unique_values(x))  # finite
np.isin(x, u), np.isin(x, np.tile(a, 12), invert=True), np.isin(x, [1, 2])
np.union1d(a, u), np.intersect1d(a, u), np.setdiff1d(a, u)  # finite
np.bincount(j), np.bincount(j, u, 6)  # filled
np.histogram(x, [-1, 0, 0.5, 2])[0], np.histogram(x, 4, (-2, 2), weights=y)  # floats wide
np.histogram(x, 4), np.histogram(a, 2, density=True)  # wide finite
np.unravel_index(k, (2, 1, 2)), np.ravel_multi_index((k, k), (4, i + 4))
"""
_PRODUCTS = """
np.dot(a, u), a.dot(b.T), np.dot(s, x), np.dot(a, t.mT), np.vdot(x, y), np.matmul(t, u)
np.inner(a, b), np.inner(u, t), np.inner(s, a), np.outer(a, u), np.linalg.outer(u, j)
np.vecdot(x, y, axis=axis), np.linalg.vecdot(t, u), np.linalg.matmul(a, b.T)
np.matvec(t, t[:, :1].sum(1).astype(t.dtype)), np.vecmat(a.T, a), np.matvec(a, u)
np.tensordot(t, a), np.tensordot(u, a, 0), np.linalg.tensordot(t, b, axes=([2, 1], [1, 0]))
np.linalg.multi_dot([a.T, b, u]), np.linalg.multi_dot([a, q, b.T])  # wide finite
np.kron(a, u), np.kron(x, a)
np.cross(a[:, :3], u[:3]), np.linalg.cross(a.T[:3], b.T[:3], axis=0)  # fixed wide
np.einsum("ij,kj", a, b), np.einsum("...i,...i->...", t, a), np.einsum("ii", q), np.einsum("Ba", a)
np.einsum("ii->i", q), np.einsum("ni,ij,nj->n", a, q, b), np.einsum(",i", s, u)  # finite
np.einsum(a, [0, 1], u, [1], [0]), np.einsum("ij,ij->j", a, u[None])  # finite
np.einsum("ij->", a), np.einsum("bij,bkj->ikb", t, t)  # finite
np.convolve(u, a.ravel()), np.convolve(u, a.ravel(), "same")  # filled finite
np.convolve(a.ravel(), u, "valid")  # filled finite
np.correlate(u, a.ravel(), "same"), np.correlate(a.ravel(), u, "full")  # filled finite
np.correlate(u, a.ravel())  # filled finite
c = np.ones(4, u.dtype); return np.convolve(u, c, "same"), np.correlate(c, u)  # filled finite
c = np.arange(2, dtype=u.dtype); return np.correlate(c, u, "same")  # filled finite
np.interp(x, np.sort(u), v), np.interp(x, [0, 1], [2, 5], -1, 9)  # filled finite
np.interp(x, [-1, 0, 1], [0, np.inf, 1])
np.polyval(u, x), np.polyval(np.tile(u, 3), x / 8)  # floats wide
np.vander(u, 3), np.vander(j, increasing=True)  # floats wide
"""
_LINEAR_ALGEBRA = """
np.linalg.solve(q, u), np.linalg.solve(q[::-1], t.mT), np.linalg.inv(q[::-1])  # finite
np.linalg.solve(np.stack([q, q[::-1]]), u), np.linalg.inv(np.stack([q, q[::-1]]))  # finite
np.linalg.cholesky(q), np.linalg.cholesky(np.stack([q, q + q]), upper=True)
np.linalg.det(q[::-1]), np.linalg.slogdet(np.stack([q, np.roll(q, 1, 0), q * 0]))  # wide
np.linalg.matrix_power(q, 3), np.linalg.matrix_power(q, 0), np.linalg.matrix_power(q, -2)  # wide
np.linalg.norm(x), np.linalg.norm(x, axis=axis, keepdims=keepdims), np.linalg.norm(a, "fro")
np.linalg.norm(u, 1), np.linalg.norm(u, 0), np.linalg.norm(a, 3, 1), np.linalg.norm(u, np.inf)
np.linalg.norm(a, 1), np.linalg.norm(t, -np.inf, (2, 0)), np.linalg.matrix_norm(t, ord=-1)  # filled
np.linalg.vector_norm(x, axis=axes, keepdims=keepdims), np.linalg.vector_norm(t, ord=-1)  # filled
"""
_FOURIER = """
f = np.fft.fft(x, axis=axis); return f.real, f.imag, abs(f)  # filled finite wide
f = np.fft.rfft(a, 6, 0, "ortho"); return f.real, f.imag, np.fft.irfft(f, i + 1, 0)  # finite wide
return np.fft.irfft(np.fft.rfft(a) * np.fft.rfft(u).conj() / 2, len(u))  # filled finite wide
return np.fft.ifft(u * np.fft.fft(a) - v + 1j, norm="forward").imag  # filled finite wide
return np.fft.irfft2(np.fft.rfft2(t)), np.fft.ifftn(np.fft.fft2(t)).real  # long finite wide
return np.fft.irfftn(np.fft.rfftn(t, (2, 6), (0, 2)), axes=(0, 2))  # finite wide
return np.fft.ifft2(np.fft.fftn(t)).imag, np.angle(np.fft.rfft(u)[:1] + 99j)  # filled finite wide
np.fft.fftfreq(len(u), 0.5), np.fft.rfftfreq(len(u))  # filled
np.fft.fftshift(t), np.fft.ifftshift(a, 1)  # filled
"""

CASES = [
    line
    for family in (_MAKERS, _SHAPES, _JOINS, _ORDER, _PRODUCTS, _LINEAR_ALGEBRA, _FOURIER)
    for line in family.strip().splitlines()
]
