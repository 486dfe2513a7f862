"""The steps common to all imputation methods: options, scaling, canonical order and bounds."""

import functools
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from genecourse.arrays import Bools, Floats, Ints, convert_to_matrix
from genecourse.data.design import Design
from genecourse.errors import InputError, OptionError, TooLargeError, check_choice, check_integer
from genecourse.imputation.completion import Completion, Uncertainty
from genecourse.imputation.transforms import Scale
from genecourse.options import IMPUTATION_METHODS
from genecourse.runtime.hashing import compute_splitmix64_hashes, sort_by_splitmix64_hash

# The limit of the methods that estimate a covariance matrix of the samples.
_MAX_SAMPLES = 2000
_METHODS_BY_OPTION = {
    "k": ("knn",),
    "weighted": ("knn",),
    "rank": ("svd", "bpca"),
    "log": IMPUTATION_METHODS,
    "censored": ("mixture",),
}


@dataclass(frozen=True)
class ImputationOptions:
    """An imputation method and its validated options. None selects an option from the data."""

    method: str
    k: int | None = None
    weighted: bool | None = None
    rank: int | None = None
    log: bool | None = None
    censored: bool | None = None

    def __post_init__(self) -> None:
        check_choice("method", self.method, IMPUTATION_METHODS)
        for name, methods in _METHODS_BY_OPTION.items():
            if (value := getattr(self, name)) is None:
                continue
            if self.method not in methods:
                raise OptionError(
                    f"{name} is an option of {' and '.join(methods)}; got method={self.method!r}. "
                    f"Change the method or omit {name}."
                )
            if name in ("k", "rank"):
                check_integer(name, value, minimum=1)
            elif not isinstance(value, bool | np.bool_):
                raise OptionError(f"{name} must be True, False or None; got {value!r}.")

    @classmethod
    def select_applicable(cls, method: str, **options: Any) -> Self:
        """Create the options of `method`, ignoring those that only other methods accept."""
        names = [name for name in options if method in _METHODS_BY_OPTION[name]]
        return cls(method, **{name: options[name] for name in names})


class BaselineModel(NamedTuple):
    """The methods that use no other gene: "zero" if `use_zero`, and otherwise "row-mean"."""

    use_zero: bool

    def impute_rows(self, rows: Floats) -> tuple[Floats, None]:
        """Return the imputed values of `rows` in row-major order, without standard errors."""
        values = np.zeros(len(rows)) if self.use_zero else np.nanmean(rows, axis=1)
        return np.repeat(values, np.isnan(rows).sum(axis=1)), None


@dataclass(frozen=True, eq=False, repr=False)
class Imputer:
    """An imputation method fitted to one table.

    Attributes
    ----------
    settings : dict
        The method and its options, as given or as selected from the data.
    notes : tuple of str
        One sentence for each setting that was selected from the data.
    """

    settings: dict[str, Any]
    notes: tuple[str, ...]
    _sample_count: int
    _fitted_columns: Ints
    _scale: Scale
    _model: Any

    @classmethod
    def fit(cls, matrix: Floats, options: ImputationOptions, design: Design | None = None) -> Self:
        """Fit a method to the non-empty genes and samples of `matrix`, in canonical order."""
        values, columns = sort_by_splitmix64_hash(matrix)
        log = options.log if options.method == "mixture" else bool(options.log)
        scale = Scale.fit(matrix, values, log)
        values = scale.transform(values)
        replicates = None if design is None else _pair_replicates(design)[np.ix_(columns, columns)]
        with _limit_blas_threads():
            model, model_settings = _fit_model(values, options, replicates)
        settings = {"method": options.method, "log": scale.log is not None, **model_settings}
        return cls(
            settings, _format_notes(options, settings), matrix.shape[1], columns, scale, model
        )

    def complete(self, rows: Any) -> Completion:
        """Impute `rows`, whose columns are the samples of the fitted table in the same order."""
        matrix = convert_to_matrix(rows)
        if matrix.shape[1] != self._sample_count:
            raise InputError(
                f"The imputer was fitted to {self._sample_count} samples; got {matrix.shape[1]}."
            )
        self._scale.check_magnitudes(matrix)
        empty_samples = np.setdiff1d(np.arange(self._sample_count), self._fitted_columns)
        imputed = np.isnan(matrix)
        imputed[:, empty_samples] = False
        missing_counts = np.count_nonzero(imputed, axis=1)
        is_empty = missing_counts == len(self._fitted_columns)
        imputed[is_empty] = False
        genes = np.flatnonzero((missing_counts > 0) & ~is_empty)
        values, uncertainty = matrix.copy(), None
        if len(genes):
            values[imputed], uncertainty = self._impute_cells(matrix, genes, imputed[genes])
        empty_genes = np.flatnonzero(is_empty)
        return Completion(
            values, imputed, empty_genes, empty_samples, self.settings, self.notes, uncertainty
        )

    def __repr__(self) -> str:
        return f"Imputer({', '.join(f'{name}={value!r}' for name, value in self.settings.items())})"

    def _impute_cells(
        self, matrix: Floats, genes: Ints, requested: Bools
    ) -> tuple[Floats, Uncertainty | None]:
        """Impute the `requested` cells of ``matrix[genes]``, in row-major order."""
        # Duplicate genes are imputed once, so that their results are bit-identical.
        rows = matrix.take(self._fitted_columns, axis=1)
        _, first_indices, unique_indices = np.unique(
            compute_splitmix64_hashes(rows)[genes], return_index=True, return_inverse=True
        )
        rows = rows.take(genes[first_indices], axis=0)
        with _limit_blas_threads():
            estimates, errors = self._model.impute_rows(self._scale.transform(rows))
        if not np.isfinite(estimates if errors is None else estimates + errors).all():
            raise FloatingPointError(f"{self!r} computed a non-finite value.")

        model_columns = np.zeros(self._sample_count, dtype=np.int64)
        model_columns[self._fitted_columns] = np.arange(len(self._fitted_columns))
        missing = np.isnan(rows)
        cell_genes, cell_samples = np.nonzero(requested)
        cell_rows, cell_columns = unique_indices[cell_genes], model_columns[cell_samples]
        cells = _index_missing_cells(missing, cell_rows, cell_columns)
        if self.settings["method"] == "zero":
            return estimates[cells], None
        bounds = self._scale.compute_bounds(rows)[:, cell_rows]
        estimates = estimates[cells].clip(*bounds)
        if errors is None:
            return self._scale.inverse_transform(estimates), None

        # Duplicate genes get independent draws.
        ranks = np.argsort(np.argsort(unique_indices, kind="stable"))
        expanded_missing = missing[np.sort(unique_indices)]
        noise_cells = _index_missing_cells(expanded_missing, ranks[cell_genes], cell_columns)
        draw_noise = functools.partial(_draw_noise, self._model, expanded_missing, noise_cells)
        uncertainty = Uncertainty(estimates, errors[cells], bounds, draw_noise, self._scale)
        return self._scale.inverse_transform(estimates), uncertainty


def _fit_model(
    values: Floats, options: ImputationOptions, replicates: Bools | None
) -> tuple[Any, dict[str, Any]]:
    """Import and fit the model of ``options.method``, and return it with its settings.

    A model's ``impute_rows(rows)`` returns the imputed values in row-major order, and their
    standard errors or None. A model with standard errors also has ``draw_noise``.
    """
    sample_count = values.shape[1]
    if sample_count > _MAX_SAMPLES and options.method in ("mixture", "svd", "bpca"):
        raise TooLargeError(
            f"The {options.method} method accepts at most {_MAX_SAMPLES:,} samples; got "
            f"{sample_count:,}. If the columns are genes, transpose the table; otherwise use the "
            "knn method."
        )
    if options.method == "mixture":
        from genecourse.imputation.mixture import fit_mixture

        mixture = fit_mixture(values, options.censored, replicates)
        return mixture, {"censored": mixture.censoring is not None}
    if options.method == "knn":
        from genecourse.imputation.knn import fit_knn

        knn = fit_knn(values, options.k, options.weighted is None or bool(options.weighted))
        return knn, {
            "k": int(knn.k),
            "weighted": knn.weighted,
            "complete_donors": knn.complete_donors,
        }
    if options.method in ("svd", "bpca"):
        from genecourse.imputation.low_rank import fit_bpca, fit_svd

        is_svd = options.method == "svd"
        rank = int(options.rank or max(-(-sample_count // 5) if is_svd else sample_count - 1, 1))
        if options.rank and rank >= sample_count:
            raise InputError(
                f"rank must be less than the {sample_count} samples with observed values; "
                f"got {rank}."
            )
        return (fit_svd if is_svd else fit_bpca)(values, rank), {"rank": rank}
    return BaselineModel(use_zero=options.method == "zero"), {}


def _format_notes(options: ImputationOptions, settings: dict[str, Any]) -> tuple[str, ...]:
    """Return one sentence for each setting that was selected from the data."""
    notes = []
    if settings["log"] and options.log is None:
        notes.append(
            "The values appear to be intensities or counts, so missing values were imputed on a "
            "log scale."
        )
    if settings.get("censored") and options.censored is None:
        notes.append(
            "The pattern of missing values indicates a detection limit, so values below it were "
            "imputed as left-censored."
        )
    if "k" in settings and options.k is None:
        notes.append(f"k = {settings['k']} neighbours had the lowest cross-validation error.")
    if settings.get("complete_donors") is False:
        notes.append(
            "Few genes are complete, so genes with missing values were also used as neighbours."
        )
    return tuple(notes)


def _pair_replicates(design: Design) -> Bools:
    """Return a samples × samples mask of distinct samples with the same time and condition."""
    conditions = np.array(design.conditions)
    same_point = (design.times == design.times[:, None]) & (conditions == conditions[:, None])
    return same_point & ~np.eye(len(design), dtype=bool)


def _index_missing_cells(missing: Bools, rows: Ints, columns: Ints) -> Ints:
    """Return the index of each cell (`rows`, `columns`) among the `missing` cells, row-major."""
    return np.searchsorted(np.flatnonzero(missing), rows * missing.shape[1] + columns)


def _draw_noise(
    model: Any, missing: Bools, cells: Ints, draw_count: int, rng: np.random.Generator
) -> Floats:
    """Return draws × `cells` of the model's unit-variance noise."""
    with _limit_blas_threads():
        return model.draw_noise(missing, draw_count, rng)[cells].T


def _limit_blas_threads() -> AbstractContextManager[Any]:
    """Limit BLAS to one thread, since its rounding depends on the thread count.

    The models parallelise over batches of genes instead.
    """
    return _get_threadpool_controller().limit(limits=1, user_api="blas")


@functools.cache
def _get_threadpool_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
