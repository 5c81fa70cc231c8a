import argparse
from pathlib import Path

import tensorflow as tf
from model import *

for gpu in tf.config.experimental.list_physical_devices('GPU'):
    tf.config.experimental.set_memory_growth(gpu, True)


def get_args():
    p = argparse.ArgumentParser()
    p.add_argument('--data', type=Path, default=Path.home() / 'cells')
    p.add_argument('--size', type=int, nargs=2, default=[8, 8])
    p.add_argument('--filters', type=lambda s: [int(n) for n in s.split(',')], default='2,3')
    return p.parse_args()


if __name__ == '__main__':
    opt = vars(get_args())
    with tf.device('/cpu:0'):
        model = unet(input_size=tuple(opt['size']) + (1,), filters=opt['filters'])
