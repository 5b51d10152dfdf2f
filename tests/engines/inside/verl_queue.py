"""In place of TransferQueue, whose storage is Ray actors: the same calls on a dictionary in this process."""

from collections import defaultdict

import torch
import transfer_queue as tq
from verl.utils.tensordict_utils import list_of_dict_to_tensordict

TAGS, ROWS = defaultdict(dict), defaultdict(dict)


def put(keys, partition_id, fields=None, tags=None):
    for key, tag in zip(keys, tags or [{}] * len(keys), strict=True):
        TAGS[partition_id].setdefault(key, {}).update(tag)
    for name, column in () if fields is None else fields.items():
        for key, value in zip(keys, column.unbind() if torch.is_tensor(column) else column.tolist(), strict=True):
            ROWS[key][name] = value
    return tq.KVBatchMeta(keys=list(keys), tags=[TAGS[partition_id][key] for key in keys], partition_id=partition_id)


def get(keys, partition_id, select_fields=None):
    names = [name for name in select_fields or ROWS[keys[0]] if name in ROWS[keys[0]]]
    data = list_of_dict_to_tensordict([{name: ROWS[key][name] for name in names} for key in keys])
    for name in names:
        if torch.is_tensor(data[name]) and data[name].dim() == 2:  # also where the rows happen to be as long
            data[name] = torch.nested.as_nested_tensor(list(data[name].unbind()), layout=torch.jagged)
    return data


def clear(keys, partition_id):
    for key in keys:
        del TAGS[partition_id][key]


async def put_later(**given):
    return put(**given)


def install():
    tq.init = tq.close = lambda *config: None
    tq.kv_batch_put, tq.kv_batch_get, tq.kv_clear, tq.kv_list = put, get, clear, lambda: TAGS
    tq.async_kv_batch_put = put_later
    tq.async_kv_put = lambda key, partition_id, tag: put_later(keys=[key], partition_id=partition_id, tags=[tag])
