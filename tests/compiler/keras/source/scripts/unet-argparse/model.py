import skimage.io as io
from tensorflow.keras.models import *
from tensorflow.keras.layers import *
from tensorflow.keras.optimizers import *
from tensorflow.keras import backend as keras


def dice(y_true, y_pred):
    return 2 * keras.sum(y_true * y_pred) / keras.sum(y_true + y_pred)


def unet(pretrained_weights=None, input_size=(256, 256, 1), filters=(64, 128)):
    inputs = Input(input_size)
    conv1 = Conv2D(filters[0], 3, activation='relu', padding='same', kernel_initializer='he_normal')(inputs)
    conv2 = Conv2D(filters[1], 3, activation='relu', padding='same')(MaxPooling2D(pool_size=(2, 2))(conv1))
    up = Conv2D(keras.int_shape(conv1)[-1], 2, padding='same')(UpSampling2D(size=(2, 2))(Dropout(0.5)(conv2)))
    out = Conv2D(1, 1, activation='sigmoid')(concatenate([conv1, up], axis=3))
    model = Model(inputs=inputs, outputs=out)
    model.compile(optimizer=Adam(learning_rate=1e-4), loss='binary_crossentropy', metrics=[dice])
    if(pretrained_weights):
        model.load_weights(pretrained_weights)
    return model
