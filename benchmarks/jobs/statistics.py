"""ROC analysis, information and the discriminant method. Sizes count cases or images."""

import numpy as np
from sklearn import metrics

from jaxiq import design, information, objects, roc, systems

from .inputs import KEY, RNG, SHAPE, job, measurements, ratings

FIELD = objects.IsingField(beta=-0.8, shape=SHAPE)


def scores(count):
    return RNG.normal(size=count), RNG.normal(1, size=count)


def by_sklearn(function, both, **options):
    truth, ratings = np.repeat([0, 1], len(both[0])), np.concatenate(both)
    return lambda: function(truth, ratings, **options)


@job(7, 50_003)
def auc(count):
    both = scores(count)
    return lambda: roc.auc(*both), by_sklearn(metrics.roc_auc_score, both)


@job(7, 50_003)
def auc_difference(count):
    new, reference = scores(count), scores(count)
    return lambda: roc.auc_difference(new, reference, paired=True)


@job(7, 50_003)
def partial_auc(count):
    both = scores(count)
    return lambda: roc.partial_auc(*both, 0.2), by_sklearn(metrics.roc_auc_score, both, max_fpr=0.2)


@job(7, 50_003)
def roc_curve(count):
    both = scores(count)
    return lambda: roc.roc_curve(*both), by_sklearn(metrics.roc_curve, both)


@job(7, 503)
def binormal(count):
    both = scores(count)
    return lambda: roc.fit_binormal(*both)


@job(14, 503)
def reader_study(count):
    columns = ratings(count)
    return lambda: roc.analyse_ratings(columns)


@job(7, 100_003)
def chain(count):
    transition = objects.MarkovChain.from_correlation(0.3).transition
    channel = systems.PhotonCounter(2.0, max_count=1).channel(8)
    return lambda: information.chain_information(transition, channel, count)


@job(3, 53)
def fields(count):
    return lambda: FIELD.sample(KEY, count=count, sweeps=101)


@job(3, 53)
def field_correlation(count):
    images = np.asarray(FIELD.sample(KEY, count=count, sweeps=3))
    return lambda: information.correlation_metric(images)


@job(3, 53)
def neighbourhoods(count):
    images = np.asarray(FIELD.sample(KEY, count=count, sweeps=3))
    channel = systems.PhotonCounter(2.0, max_count=1).channel(FIELD.lattice.levels)
    return lambda: information.neighbourhood_information(FIELD, images, channel)


@job(3, 203)
def slopes(count):
    return lambda: information.classify_slopes(KEY, [0, 50], trials=count, size=45)


@job(9, 21)
def discriminant(count):
    table = design.Measurements(*measurements(count), ("a", "b", "c"))
    return lambda: design.discriminant_method(table)
