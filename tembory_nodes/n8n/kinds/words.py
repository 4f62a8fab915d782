"""What the words in the name of a node, an operation or a path say about its effect."""

import re
from itertools import pairwise

_WORD = re.compile(r"[A-Z]+(?![^\W\dA-Z_])|[A-Z]?[^\W\dA-Z_]+")
_JOINERS = frozenset({"and", "or", "then"})


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_READING = word_set("get fetch retrieve scrape scraper lookup describe obtener obter")
_READING_FIRST = word_set("list read search find download count buscar busca consultar consulta listar")
_VERBS = word_set("""
accept activate add append approve assign cancel clear create deactivate delete disable enable enroll insert modify
notify publish redeem reject remove rename replace reschedule reset restart save send submit subscribe toggle unlock
unsubscribe update upsert write
actualizar adicionar agendar atualizar cadastrar cancelar crear criar deletar eliminar enviar envia excluir guardar
registrar reservar salvar ajouter creer créer envoyer supprimer erstellen senden speichern löschen
acheter annuler commander enregistrer modifier payer réserver
absagen ändern anlegen bestellen bezahlen buchen eintragen hinzufügen reservieren schicken stornieren
aggiungi annulla cancella crea elimina invia prenota prenotare annuleren boeken versturen verwijderen
добавить забронировать заказать записать обновить оплатить отменить отправить создать сохранить удалить
""")
# Chinese and Japanese put no space between words.
_UNSPACED_VERBS = re.compile(
    "预约|预订|发送|创建|删除|取消|添加|更新|保存|下单|支付|予約|送信|作成|削除|追加|登録"
)
# After a reading word, as in `get_refund`, these are nouns.
ACTING = _VERBS | word_set(
    "buy charge invite mark move pay posting refund register reply reserve sell turn upload"
)
# These are nouns more often still, so they count only at the start, or after "and".
_ACTING_FIRST = word_set("""
archive book confirm edit execute forward generate lock log place post record run schedule set share start stop store
switch transfer trigger
""")


def _words_of(name: str) -> list[str]:
    """The name's words in lower case, whether it is written like `findOne`, `find_one` or `Find one`."""
    return [word.lower() for word in _WORD.findall(name[:500].replace("add-on", ""))]


def says_read(name: str) -> bool:
    return _has_reading_word(_words_of(name)) and acting_word(name) is None


def _has_reading_word(words: list[str]) -> bool:
    """`slack_list_channels` and `web_search` have one. `close_list` and `purge_search_index` have none."""
    if not words:
        return False
    if words[-2:] == ["for", "sale"]:  # To list something for sale is to offer it.
        return False
    lists = any(word == "list" and following.endswith("s") for word, following in pairwise(words))
    return lists or words[0] in _READING_FIRST or words[-1] == "search" or not _READING.isdisjoint(words)


def acting_word(name: str) -> str | None:
    """The verb in the name that shows an action, or None."""
    if found := _UNSPACED_VERBS.search(name[:500]):
        return found[0]
    words, reading = _words_of(name), False
    for before, word in pairwise(["", *words]):
        if word in _VERBS or (word in ACTING and not reading):
            return word
        if before in _JOINERS and (word in ACTING or word in _ACTING_FIRST):
            return word
        reading = reading or word in _READING or word in _READING_FIRST
    return words[0] if words and not reading and words[0] in _ACTING_FIRST else None
