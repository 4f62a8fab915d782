"""One reader per platform. A reader yields no messages for a payload of another platform.

A receipt or a notice stops an agent, so a reader uses those kinds only if the payload is certainly its
platform's. If an ordinary item could look the same, the kind is `event`, which reaches the agent if the
workflow sets a conversation id.
"""

from tembory_nodes.channels.platforms import desks, messengers, telegram, whatsapp, workplaces

READERS = (
    whatsapp.cloud_api,
    whatsapp.evolution,
    whatsapp.waha,
    whatsapp.web_bridge,
    whatsapp.z_api,
    telegram.updates,
    desks.chatwoot,
    workplaces.slack,
    messengers.twilio,
    messengers.messenger,
    workplaces.discord,
    workplaces.bot_framework,
    workplaces.google_chat,
    messengers.line,
    desks.intercom,
    desks.gmail,
    desks.outlook,
)
