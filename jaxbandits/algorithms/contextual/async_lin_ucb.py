"""Async-LinUCB: asynchronous linear bandits with separate upload and download triggers."""

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.algorithms.contextual.algorithm import ClientContext, SyncTraffic, get_active_client_mask
from jaxbandits.algorithms.contextual.linear import LinUCB, LinUCBState, get_message_size
from jaxbandits.algorithms.contextual.sufficient_statistics import SufficientStatistics
from jaxbandits.core.validation import parameter
from jaxbandits.environments.contextual.environment import ContextualSpec
from jaxbandits.ops import RidgeModel, count_true, find_first_true, get_row, one_hot, select, set_row

type _RefitCarry = tuple[Array, SufficientStatistics, Array, RidgeModel]


class AsyncLinUCB(LinUCB):
    """Linear UCB in which each client uploads independently, and the server then updates the clients that lag it.

    This follows the code of Li and Wang (AISTATS 2022), except that every client is registered from the first round
    and applies a download immediately, as in the code of He et al. See `LinUCB` for `alpha`, `ridge` and `delta`.

    A sync awaits only the uploading client, because the server pushes the downloads and expects no reply.

    Args:
        upload_threshold: A client uploads when its unsent samples increase its det V by more than this factor. It is
            at least 1, and may be infinite.
        download_threshold: A client downloads when the samples that it lacks increase the server's det V by more than
            this factor. It is at least 1, and may be infinite.
    """

    upload_threshold: float = parameter(5.0, at_least=1, infinite=True)
    download_threshold: float = parameter(5.0, at_least=1, infinite=True)

    def init(self, spec: ContextualSpec) -> LinUCBState:
        # `extra` is a bool [N] mask of the clients that lack some of the server's samples.
        return super().init(spec).replace(extra=jnp.zeros(spec.num_agents, bool))

    def is_triggered(self, unsent: SufficientStatistics, spec: ContextualSpec) -> Array:
        return unsent.log_det_gain > jnp.log(self.upload_threshold)

    def get_awaited_clients(self, state: LinUCBState, context: ClientContext, traffic: SyncTraffic) -> Array:
        return get_active_client_mask(context)

    def exchange_statistics(self, state: LinUCBState, context: ClientContext) -> tuple[LinUCBState, SyncTraffic]:
        base, uploaded = get_row((state.bases, state.unsent), context.agent)
        _, server = (state.server + uploaded).fit_model(self.ridge)
        bases = set_row(state.bases, context.agent, base + uploaded)
        unsent = state.unsent.clear_row(context.agent)
        # A client lacks exactly the server's samples outside its base, so the server needs no download buffers.
        is_outdated = state.extra | ~get_active_client_mask(context)
        lags = server.log_det_gain - bases.log_det_gain
        is_downloading = is_outdated & ((lags > jnp.log(self.download_threshold)) | (self.download_threshold == 1))

        def refit_next_client(carry: _RefitCarry) -> _RefitCarry:
            is_remaining, bases, unsent_gains, models = carry
            client = find_first_true(is_remaining)
            base = select(get_row(is_downloading, client), server, get_row(bases, client))
            client_unsent = get_row(unsent, client)
            model, total = (base + client_unsent).fit_model(self.ridge)
            unsent_gain = jnp.where(client_unsent.count > 0, total.log_det_gain - base.log_det_gain, 0)
            row = base.replace(log_det_gain=total.log_det_gain - unsent_gain), unsent_gain, model
            is_remaining &= ~one_hot(client, len(is_remaining))
            bases, unsent_gains, models = set_row((bases, unsent_gains, models), client, row)
            return is_remaining, bases, unsent_gains, models

        touched = is_downloading | get_active_client_mask(context)
        initial = touched, bases, unsent.log_det_gain, state.models
        _, bases, unsent_gains, models = lax.while_loop(lambda carry: carry[0].any(), refit_next_client, initial)
        state = state.replace(
            server=server,
            bases=bases,
            unsent=unsent.replace(log_det_gain=unsent_gains),
            models=models,
            extra=is_outdated & ~is_downloading,
        )
        message_count = 1 + count_true(is_downloading)
        return state, SyncTraffic.from_transfers(touched, (message_count, get_message_size(context.facts)))
