"""Simulated card payments with two fraud models, whose strengths and flaws are known."""

from datetime import datetime

import numpy as np
import polars as pl

START = datetime(2025, 1, 6)
DAYS = 84
PAYMENTS_PER_CUSTOMER = 8

# Each cohort's share of the payments, and what it adds to the log odds of fraud.
COUNTRIES = {
    "US": (0.42, 0.0),
    "GB": (0.19, -0.1),
    "DE": (0.15, -0.4),
    "BR": (0.13, 0.5),
    "JP": (0.10, -0.6),
    "NZ": (0.008, 0.0),
    "IS": (0.002, 0.0),
}
CHANNELS = {"web": (0.45, 0.3), "app": (0.30, 0.0), "store": (0.25, -0.7)}
WEAK_COUNTRY = "BR"
WEAK_SLICE = {"country": "GB", "channel": "app"}

# How far apart each model puts fraud and honest payments, in standard deviations.
_SEPARATION = {"champion": 2.1, "challenger": 2.45}
_KEPT_IN_WEAK_COUNTRY, _KEPT_IN_WEAK_SLICE = 0.65, 0.25
_SHARED_NOISE = 0.8
_BASE_LOG_ODDS = -4.65


def fraud_scores(rows: int = 200_000, *, seed: int = 0) -> pl.DataFrame:
    """Twelve weeks of payments, a little over 1% of them fraud, scored by two models.

    Both scores are calibrated probabilities, and `challenger` ranks better than `champion`. Both
    do worse in Brazil, and much worse on app payments in Great Britain. New Zealand and Iceland
    are small cohorts. A customer keeps one country, and some are defrauded more than others.

    >>> fraud_scores(1000).shape
    (1000, 9)
    """
    random = np.random.default_rng(seed)
    customers = max(rows // PAYMENTS_PER_CUSTOMER, 1)
    customer = random.integers(customers, size=rows)
    country_shares, country_risks = np.array(list(COUNTRIES.values())).T
    channel_shares, channel_risks = np.array(list(CHANNELS.values())).T
    country = random.choice(len(COUNTRIES), customers, p=country_shares)[customer]
    channel = random.choice(len(CHANNELS), rows, p=channel_shares)
    size = random.standard_normal(rows)
    seconds = np.sort(random.integers(DAYS * 86_400, size=rows))

    prior = _BASE_LOG_ODDS + country_risks[country] + channel_risks[channel] + 0.5 * size
    prior += 0.6 * random.standard_normal(customers)[customer]
    is_fraud = random.random(rows) < _probability(prior)

    payments = pl.DataFrame(
        {
            "transaction_id": np.arange(1, rows + 1),
            "customer_id": customer + 1,
            "scored_at": np.datetime64(START, "us") + seconds.astype("timedelta64[s]"),
            "country": pl.Series(list(COUNTRIES)).gather(country),
            "channel": pl.Series(list(CHANNELS)).gather(channel),
            "amount": np.exp(3.7 + 1.1 * size).round(2),
            "is_fraud": is_fraud,
        }
    )
    in_slice = pl.all_horizontal(pl.col(name) == value for name, value in WEAK_SLICE.items())
    kept = np.ones(rows)
    kept[(payments["country"] == WEAK_COUNTRY).to_numpy()] = _KEPT_IN_WEAK_COUNTRY
    kept[payments.select(in_slice).to_series().to_numpy()] = _KEPT_IN_WEAK_SLICE

    shared = np.sqrt(_SHARED_NOISE) * random.standard_normal(rows)
    for model, full_separation in _SEPARATION.items():
        separation = full_separation * kept
        noise = shared + np.sqrt(1 - _SHARED_NOISE) * random.standard_normal(rows)
        # The log likelihood ratio of a unit normal signal, which makes the posterior exact.
        evidence = separation * (separation * is_fraud + noise) - separation**2 / 2
        payments = payments.with_columns(pl.Series(model, _probability(prior + evidence)))
    return payments


def _probability(log_odds: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-log_odds))
